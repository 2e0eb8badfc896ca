package dump

import "bytes"

// withoutLogs blanks the containers' logs that kubectl cluster-info dump puts between its lists,
// and reports whether there were any. The other lines keep their numbers.
func withoutLogs(data []byte) (_ []byte, found bool) {
	const start, end = "\n==== START logs for ", "==== END logs for "
	for rest := data; ; found = true {
		i := bytes.Index(rest, []byte(start))
		if i < 0 {
			return data, found
		}
		rest = rest[i:]
		container, _, _ := bytes.Cut(rest[len(start):], []byte("\n"))
		lastLine := append([]byte(end), container...)
		length := bytes.Index(rest, lastLine)
		if length < 0 { // the file is cut short, and the parser will refuse it
			return data, found
		}
		length += len(lastLine)
		for j, c := range rest[:length] {
			if c != '\n' {
				rest[j] = ' '
			}
		}
		rest = rest[length:]
	}
}
