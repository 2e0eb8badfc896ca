//go:build !linux

package localpg

func pastPrivateFolders(account) []account { return nil }
