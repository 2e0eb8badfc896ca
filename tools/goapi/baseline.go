package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"go/token"
	"go/types"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/tools/go/gcexportdata"
)

// writeBaseline stores each package's export data in a compressed tar file, under its
// import path. It leaves out source positions, which would name the author's folders.
func writeBaseline(path string, all []*types.Package) error {
	var file bytes.Buffer
	compressor, err := zstd.NewWriter(&file, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(compressor)
	for _, p := range all {
		var data bytes.Buffer
		if err := gcexportdata.Write(&data, token.NewFileSet(), p); err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: p.Path(), Mode: 0o644, Size: int64(data.Len())}); err != nil {
			return err
		}
		if _, err := data.WriteTo(archive); err != nil {
			return err
		}
	}
	if err := errors.Join(archive.Close(), compressor.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o644)
}

func readBaseline(path string) (all []*types.Package, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	uncompressed, err := zstd.NewReader(file)
	if err != nil {
		return nil, err
	}
	defer uncompressed.Close()
	for archive := tar.NewReader(uncompressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		p, err := gcexportdata.Read(archive, token.NewFileSet(), map[string]*types.Package{}, header.Name)
		if err != nil {
			return nil, err
		}
		all = append(all, p)
	}
}
