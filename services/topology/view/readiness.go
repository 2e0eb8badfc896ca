package view

import (
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/readiness"
)

func readinessResult() []result { return newResult(pb.Feature_FEATURE_READINESS, readiness.New()) }
