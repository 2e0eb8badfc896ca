package web

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/http"
)

// In Connect's streams each message has an envelope: one byte of flags, and four of length.
const (
	envelopeBytes = 5
	endOfStream   = 0b10
)

func envelop(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

// lineWriter turns a Connect stream into JSON Lines, which curl and jq can read. If the
// stream fails, its last line is {"error": {"code": …, "message": …}}.
type lineWriter struct {
	http.ResponseWriter
	// plain is set if the transcoder refused the request with a reply that is no stream.
	plain   bool
	pending []byte
}

func (w *lineWriter) WriteHeader(code int) {
	if w.plain = code != http.StatusOK; !w.plain {
		w.Header().Set("Content-Type", "application/jsonl")
		w.Header().Set("X-Accel-Buffering", "no") // for nginx in front
	}
	w.ResponseWriter.WriteHeader(code)
	w.Flush() // headers tell a client that its starting point is fixed
}

func (w *lineWriter) Write(data []byte) (int, error) {
	if w.plain {
		return w.ResponseWriter.Write(data)
	}
	for w.pending = append(w.pending, data...); len(w.pending) >= envelopeBytes; {
		end := envelopeBytes + int(binary.BigEndian.Uint32(w.pending[1:]))
		if len(w.pending) < end {
			break
		}
		if err := w.writeLine(w.pending[0], w.pending[envelopeBytes:end]); err != nil {
			return 0, err
		}
		w.pending = w.pending[end:]
	}
	return len(data), nil
}

func (w *lineWriter) writeLine(flags byte, message []byte) error {
	if flags&endOfStream != 0 {
		var end struct {
			Error json.RawMessage `json:"error"`
		}
		if err := json.Unmarshal(message, &end); err != nil || end.Error == nil {
			return err
		}
		return json.NewEncoder(w.ResponseWriter).Encode(end)
	}
	var line bytes.Buffer
	if err := json.Compact(&line, message); err != nil {
		return err
	}
	_, err := w.ResponseWriter.Write(append(line.Bytes(), '\n'))
	return err
}

func (w *lineWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }
