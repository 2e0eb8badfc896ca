package view

func fleetResult() []result { return nil }
