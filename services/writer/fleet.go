package writer

import pb "github.com/isoline-project/isoline/proto/isoline/v1"

func renderBinding(*pb.Intent) (write, error) { return write{}, errUnknown }
