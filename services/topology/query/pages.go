package query

import (
	"encoding/base64"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	defaultPageSize = 500
	// maxPageBytes keeps a page within what a gRPC client takes by default.
	maxPageBytes = 2 << 20
)

// pageToken names a place in a cluster's part of a list.
func pageToken(cluster, place string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(cluster + "/" + place))
}

// readPageToken undoes pageToken. The empty token gives an empty cluster and place.
func readPageToken(token string) (cluster, place string, ok bool) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	cluster, place, whole := strings.Cut(string(text), "/")
	return cluster, place, err == nil && (whole || token == "")
}

func badPageToken(method string) error {
	return status.Errorf(codes.InvalidArgument, "page_token is not one that %s returned", method)
}
