package view

func readinessResult() []result { return nil }
