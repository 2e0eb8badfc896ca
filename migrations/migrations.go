// Package migrations holds the database schema as goose migrations. A released
// migration is never edited.
package migrations

import "embed"

// Files is the migrations.
//
//go:embed *.sql
var Files embed.FS
