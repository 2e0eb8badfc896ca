package view

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/podgroups"
)

func podGroupsResult() []result { return newResult(pb.Feature_FEATURE_PODGROUPS, podgroups.New()) }
