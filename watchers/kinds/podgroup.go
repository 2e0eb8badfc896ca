package kinds

var podGroupKinds []*Kind
