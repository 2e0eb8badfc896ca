// Package isolinev1 is Isoline's gRPC API.
package isolinev1
