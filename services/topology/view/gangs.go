package view

func gangsResult() []result { return nil }
