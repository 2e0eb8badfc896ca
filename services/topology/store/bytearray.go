package store

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// byteArray is a parameter of the type bytea[] or jsonb[]. For a plain [][]byte, pgx grows its buffer
// element by element, and that garbage would be a third of all that ingest allocates.
type byteArray [][]byte

// registerByteArray teaches a new connection to encode a byteArray.
func registerByteArray(_ context.Context, conn *pgx.Conn) error {
	types := conn.TypeMap()
	types.TryWrapEncodePlanFuncs = slices.Insert(slices.Clip(types.TryWrapEncodePlanFuncs), 0, func(value any) (pgtype.WrappedEncodePlanNextSetter, any, bool) {
		array, ok := value.(byteArray)
		return &byteArrayPlan{}, pgtype.FlatArray[[]byte](array), ok
	})
	return nil
}

// byteArrayPlan grows the buffer once, and leaves the encoding to pgx.
type byteArrayPlan struct{ next pgtype.EncodePlan }

func (p *byteArrayPlan) SetNext(next pgtype.EncodePlan) { p.next = next }

func (p *byteArrayPlan) Encode(value any, buffer []byte) ([]byte, error) {
	const headerBytes, bytesPerElement = 20, 5 // a length, and the version of jsonb
	array := value.(byteArray)
	size := headerBytes
	for _, element := range array {
		size += bytesPerElement + len(element)
	}
	return p.next.Encode(pgtype.FlatArray[[]byte](array), slices.Grow(buffer, size))
}
