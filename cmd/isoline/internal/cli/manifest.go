package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/services/topology/workload"
)

// manifestClient is the flags of a command that takes a manifest.
type manifestClient struct {
	client
	files               []string
	namespace, selector string
	// optional lets the command run with no manifest.
	optional bool
	whatIf   whatIfFlags

	// manifest is set before the command runs. It is nil if no file was given.
	manifest *workload.Manifest
}

// bindManifest makes cmd read its manifest before it runs. The service reads it again, but this way
// errors name the file, and the service gets UTF-8.
func (c *manifestClient) bindManifest(cmd *cobra.Command, what string) {
	cmd.Flags().StringArrayVarP(&c.files, "filename", "f", nil, what+": a `FILE` of YAML or JSON, a folder, or - for standard input; repeatable")
	cmd.Flags().StringVarP(&c.namespace, "namespace", "n", "", "the `NAMESPACE` of objects that name none (default: \"default\")")
	c.bindRecursive(cmd, ownSection)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return c.readManifest(cmd) }
}

// question makes cmd ask about its manifest, in any of the clusters.
func (c *manifestClient) question(cmd *cobra.Command, run call) *cobra.Command {
	c.bindManifest(cmd, "the manifest")
	cmd.Flag("namespace").Usage = "the `NAMESPACE` of objects that name none (default: \"default\", or with --direct the context's)"
	cmd.Flags().StringVar(&c.selector, "cluster-selector", "", "only the clusters that match this label `SELECTOR`")
	return c.timed(cmd, run)
}

func (c *manifestClient) readManifest(cmd *cobra.Command) (err error) {
	if c.namespace == "" {
		if c.namespace, err = c.defaultNamespace(cmd); err != nil {
			return err
		}
	}
	switch {
	case len(c.files) == 0 && c.optional:
		return nil
	case len(c.files) == 0 || slices.Contains(c.files, ""):
		return errors.New("give a manifest with -f FILE")
	case slices.Contains(c.files, "-") && slices.ContainsFunc(c.from, func(from string) bool { return from == "-" || strings.HasSuffix(from, "=-") }):
		return errors.New("-f and --from cannot both read standard input")
	}
	var (
		names   []string
		objects []dump.Object
		size    int
	)
	read := func(name string, r io.Reader) error {
		names = append(names, name)
		for object, err := range dump.Objects(name, r, workload.MaxManifestBytes) {
			if err != nil {
				return err
			}
			if size += len(object.JSON); size > workload.MaxManifestBytes {
				return fmt.Errorf("%s: as JSON, the manifest is larger than the limit of %d MiB", name, workload.MaxManifestBytes>>20)
			}
			objects = append(objects, object)
		}
		return nil
	}
	for _, path := range c.files {
		if _, err := c.readPath(cmd, path, read); err != nil {
			return err
		}
	}
	for _, object := range objects {
		if warning := object.NameWarning(); warning != "" {
			warn(cmd, "Warning: "+warning)
		}
	}
	c.manifest, err = workload.ManifestOf(some(names), objects, c.namespace)
	return err
}

// text returns the manifest as requests carry it, or "" if there is none.
func (c *manifestClient) text() string {
	if c.manifest == nil {
		return ""
	}
	return c.manifest.Text()
}

// answer prints a reply about some clusters, and returns errNo unless it is a yes.
func (c *manifestClient) answer(cmd *cobra.Command, reply proto.Message, clusters int, yes bool, render func(*page)) error {
	err := c.print(cmd, reply, func(p *page) {
		switch {
		case clusters > 0:
			if partial, ok := reply.(interface{ GetNotEvaluated() []string }); ok && len(partial.GetNotEvaluated()) > 0 {
				p.notices = nil // this line includes them
				p.notice("%s", notEvaluatedLine(partial.GetNotEvaluated()))
				p.namedUnevaluated = clusters == 1
			}
			render(p)
		case c.selector != "":
			p.notice("No cluster matches %s.", c.selector)
		default:
			p.notice(noClusters)
		}
	})
	if err == nil && !yes {
		return errNo
	}
	return err
}
