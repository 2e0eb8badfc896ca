package kinds

var fleetKinds []*Kind
