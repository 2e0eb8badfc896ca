// Package bench measures real Isoline processes at full scale, each beside a yardstick
// taken in the same run. Every timed answer is checked. Run it with `make bench`, on Linux.
//
// Each benchmark is one whole experiment, so it runs once whatever -benchtime says.
package bench
