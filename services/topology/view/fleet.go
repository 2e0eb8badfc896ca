package view

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet"
)

func fleetResult() []result { return newResult(pb.Feature_FEATURE_BINDINGS, fleet.New()) }
