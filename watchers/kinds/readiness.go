package kinds

var readinessKinds []*Kind
