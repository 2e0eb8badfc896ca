// Package estimatorpb is the wire format of Karmada's scheduler estimator.
package estimatorpb
