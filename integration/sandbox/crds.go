package sandbox

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/isoline-project/isoline/internal/test/checkout"
)

//go:embed crds/*.yaml
var ownCRDs embed.FS

// HyperNodes is the resource that the CRD "hypernodes" defines.
var HyperNodes = schema.GroupVersionResource{Group: "topology.volcano.sh", Version: "v1alpha1", Resource: "hypernodes"}

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// InstallCRDs installs CRDs by name, such as "hypernodes", and waits until they are
// served. A name stands for NAME.yaml in the folder that ISOLINE_UPSTREAM_CRDS names, if
// it is there, and else in this package's crds folder or the checkout's deploy/crds.
func (s *Sandbox) InstallCRDs(ctx context.Context, names ...string) error {
	for _, name := range names {
		c, err := loadCRD(name)
		if err != nil {
			return err
		}
		if err := s.installCRD(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) installCRD(ctx context.Context, c crd) error {
	// Applying is slow for a schema of a megabyte, so it is only for a CRD that exists.
	_, err := s.Dynamic.Resource(definitions).Create(ctx, c.object, metav1.CreateOptions{FieldManager: "sandbox"})
	if apierrors.IsAlreadyExists(err) {
		err = s.ApplyObjects(ctx, c.object)
	}
	if err != nil {
		return fmt.Errorf("install CRD %s: %w", c.Metadata.Name, err)
	}
	return poll(ctx, "CRD "+c.Metadata.Name, func(ctx context.Context) error {
		if _, err := s.discover(ctx, c.version.WithKind(c.Spec.Names.Kind)); err != nil {
			return err
		}
		_, err := s.Dynamic.Resource(c.version.WithResource(c.Spec.Names.Plural)).List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
}

// RemoveCRDs deletes CRDs with their objects, and waits until they are no longer served.
func (s *Sandbox) RemoveCRDs(ctx context.Context, names ...string) error {
	for _, name := range names {
		c, err := loadCRD(name)
		if err != nil {
			return err
		}
		if err := s.Dynamic.Resource(definitions).Delete(ctx, c.Metadata.Name, metav1.DeleteOptions{}); err != nil {
			return fmt.Errorf("remove CRD %s: %w", name, err)
		}
		err = poll(ctx, "the removal of CRD "+name, func(ctx context.Context) error {
			_, err := s.Dynamic.Resource(c.version.WithResource(c.Spec.Names.Plural)).List(ctx, metav1.ListOptions{Limit: 1})
			_, listed := s.discover(ctx, c.version.WithKind(c.Spec.Names.Kind))
			if apierrors.IsNotFound(err) && errors.Is(listed, errNotServed) {
				return nil
			}
			return errors.Join(errors.New("still served"), err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ServeVersions makes an installed CRD serve exactly these versions. One that it lacks gets
// the schema of its first. It returns before the API server has taken the change in.
func (s *Sandbox) ServeVersions(ctx context.Context, name string, served ...string) error {
	c, err := loadCRD(name)
	if err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := s.Dynamic.Resource(definitions).Get(ctx, c.Metadata.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		spec := object.Object["spec"].(map[string]any)
		versions, missing := spec["versions"].([]any), sets.New(served...)
		for _, each := range versions {
			version := each.(map[string]any)
			version["served"] = missing.Has(version["name"].(string))
			missing.Delete(version["name"].(string))
		}
		for name := range missing {
			version := maps.Clone(versions[0].(map[string]any))
			version["name"], version["served"], version["storage"] = name, true, false
			versions = append(versions, version)
		}
		spec["versions"] = versions
		_, err = s.Dynamic.Resource(definitions).Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

type crd struct {
	object  *unstructured.Unstructured
	version schema.GroupVersion // The stored one.

	Metadata struct{ Name string }
	Spec     struct {
		Group    string
		Names    struct{ Kind, Plural string }
		Versions []struct {
			Name    string
			Storage bool
		}
	}
}

func ownCRD(name string) ([]byte, error) {
	if text, err := ownCRDs.ReadFile("crds/" + name + ".yaml"); err == nil {
		return text, nil
	}
	root, err := checkout.Root()
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(root, "deploy", "crds", name+".yaml"))
}

func loadCRD(name string) (crd, error) {
	text, err := ownCRD(name)
	if dir := os.Getenv("ISOLINE_UPSTREAM_CRDS"); dir != "" {
		if _, err := os.Stat(dir); err != nil {
			return crd{}, fmt.Errorf("ISOLINE_UPSTREAM_CRDS: %w", err)
		}
		if upstream, failure := os.ReadFile(filepath.Join(dir, name+".yaml")); !errors.Is(failure, fs.ErrNotExist) {
			text, err = upstream, failure
		}
	}
	if err != nil {
		return crd{}, fmt.Errorf("read CRD %s: %w", name, err)
	}
	return parseCRD(name, text)
}

func parseCRD(name string, text []byte) (crd, error) {
	c := crd{object: &unstructured.Unstructured{}}
	document, err := yaml.YAMLToJSON(text)
	if err == nil {
		err = errors.Join(json.Unmarshal(document, &c), c.object.UnmarshalJSON(document))
	}
	if err != nil {
		return crd{}, fmt.Errorf("read CRD %s: %w", name, err)
	}
	for _, v := range c.Spec.Versions {
		if v.Storage {
			c.version = schema.GroupVersion{Group: c.Spec.Group, Version: v.Name}
			return c, nil
		}
	}
	return crd{}, fmt.Errorf("read CRD %s: it has no storage version", name)
}
