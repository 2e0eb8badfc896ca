package view

func podGroupsResult() []result { return nil }
