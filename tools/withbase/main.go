// Command withbase runs ko with a base image that is made on the spot.
//
//	withbase ko build ...
//
// ko can take a base only from a registry or a Docker daemon. A static binary needs no more
// than CA roots and a user, so this serves those from loopback while the command runs.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "withbase:", err)
		os.Exit(1)
	}
}

func run(command []string) error {
	if len(command) == 0 {
		return errors.New("give the command to run, such as: ko build ./cmd/isoline")
	}
	base, err := baseIndex("amd64", "arm64")
	if err != nil {
		return fmt.Errorf("make the base: %w", err)
	}
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/base")
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(ref, base); err != nil {
		return fmt.Errorf("serve the base: %w", err)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "KO_DEFAULTBASEIMAGE="+ref.Name())
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func baseIndex(architectures ...string) (v1.ImageIndex, error) {
	files, err := baseFiles()
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	var index v1.ImageIndex = empty.Index
	for _, architecture := range architectures {
		config := &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}}
		image, err := mutate.ConfigFile(empty.Image, config)
		if err != nil {
			return nil, err
		}
		image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index, nil
}

// baseFiles returns a tar archive that depends on nothing but this module's versions.
func baseFiles() ([]byte, error) {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a PEM file cannot limit the trust in a root
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, file := range []struct{ path, text string }{
		{path: "etc/"},
		{"etc/group", "nonroot:x:65532:\n"},
		{"etc/passwd", "nonroot:x:65532:65532::/nonexistent:/sbin/nologin\n"},
		{path: "etc/ssl/"},
		{path: "etc/ssl/certs/"},
		{"etc/ssl/certs/ca-certificates.crt", string(roots)},
	} {
		header := &tar.Header{Name: file.path, Mode: 0o644, Size: int64(len(file.text))}
		if strings.HasSuffix(file.path, "/") {
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		}
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(w, file.text); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
