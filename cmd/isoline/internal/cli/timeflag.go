package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const (
	day         = 24 * time.Hour
	momentForms = "RFC 3339, a time of day such as 03:10, or an age such as 2h or 3d"
)

// span is a duration flag that also takes days and weeks.
type span time.Duration

func (s *span) Type() string { return "duration" }

func (s *span) String() string {
	if d := time.Duration(*s); d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return time.Duration(*s).String()
}

func (s *span) Set(text string) error {
	if d, err := time.ParseDuration(text); err == nil {
		*s = span(d)
		return nil
	}
	d, err := model.ParseDuration(text)
	if err != nil {
		return errors.New("give a duration such as 90m, 36h or 7d")
	}
	*s = span(d)
	return nil
}

// timeFlag is a flag that names a time. Its Timestamp is nil until it is set.
type timeFlag struct{ *timestamppb.Timestamp }

func (m *timeFlag) Type() string { return "time" }

func (m *timeFlag) String() string {
	if m.Timestamp == nil {
		return ""
	}
	return m.AsTime().Format(time.RFC3339Nano)
}

func (m *timeFlag) Set(text string) error {
	t, err := parseTime(text, time.Now())
	if err == nil {
		m.Timestamp = timestamppb.New(t)
	}
	return err
}

// parseTime reads a time without a zone in that of now, and a time of day as the last such.
func parseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	var ago span
	if ago.Set(text) == nil {
		if ago < 0 {
			return time.Time{}, errors.New("an age counts back from now, so leave out the sign")
		}
		return now.Add(-time.Duration(ago)), nil
	}
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, nil
		}
	}
	return time.Time{}, errors.New("give " + momentForms)
}

// localTime gives a time in a form that --at takes. It rounds up, so that asking
// about the time of a change shows that change.
func localTime(t *timestamppb.Timestamp) string {
	return t.AsTime().Add(time.Millisecond - 1).Truncate(time.Millisecond).Local().Format("2006-01-02T15:04:05.000Z07:00")
}
