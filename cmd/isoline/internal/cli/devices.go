package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func deviceSettings(flags *pflag.FlagSet) setting {
	accelerators := flags.StringSlice("accelerators", nil,
		`the extended resources and DRA drivers that count as GPUs, by `+"`NAME`"+`; "default" stands for those of NVIDIA, AMD, Intel, Google and AWS`)
	publishCliques := flags.Bool("publish-cliques", false, "keep a HyperNode for each NVLink clique too")
	return func(s *pb.Settings) error {
		s.Accelerators, s.PublishCliques = mapped(*accelerators, strings.TrimSpace), *publishCliques
		for _, name := range s.Accelerators {
			isResource := strings.Contains(name, "/") && len(validation.IsQualifiedName(name)) == 0
			isDriver := strings.Contains(name, ".") && len(validation.IsDNS1123Subdomain(strings.ToLower(name))) == 0
			if !isResource && !isDriver && name != "default" {
				return fmt.Errorf(`--accelerators: %q is not an extended resource such as example.com/npu, a DRA driver such as npu.example.com, or "default"`, name)
			}
		}
		return nil
	}
}
