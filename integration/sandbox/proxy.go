package sandbox

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
)

type proxyMode int

const (
	forwarding proxyMode = iota
	stalled
	cut
	closed
)

// Proxy forwards TCP between two loopback ports, and fails on demand.
type Proxy struct {
	listener net.Listener
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	target  string
	mode    proxyMode
	conns   map[net.Conn]struct{}
}

// NewProxy forwards to target, a loopback IP address and port, until Close.
func NewProxy(target string) (*Proxy, error) {
	if err := checkLoopback(target); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Address is where clients connect.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Retarget sends new connections to another loopback address, as a change in DNS would. Open ones stay.
func (p *Proxy) Retarget(target string) error {
	if err := checkLoopback(target); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	return nil
}

func checkLoopback(target string) error {
	if address, err := netip.ParseAddrPort(target); err != nil || !address.Addr().IsLoopback() {
		return fmt.Errorf("proxy to %q: want a loopback address such as 127.0.0.1:7600", target)
	}
	return nil
}

// Cut closes every connection, and new ones as they come, until Restore.
func (p *Proxy) Cut() { p.set(cut) }

// Stall keeps connections open but passes on nothing, not even a close, until Restore.
// No bytes are lost.
func (p *Proxy) Stall() { p.set(stalled) }

// Restore ends a Cut or Stall.
func (p *Proxy) Restore() { p.set(forwarding) }

// Close ends the proxy for good.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.set(closed)
	p.workers.Wait()
}

func (p *Proxy) set(mode proxyMode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mode != closed {
		p.mode = mode
	}
	if p.mode >= cut {
		for conn := range p.conns {
			_ = conn.Close()
		}
	}
	p.changed.Broadcast()
}

func (p *Proxy) serve(client net.Conn) {
	defer p.drop(client)
	if !p.track(client) {
		return
	}
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer p.drop(server)
	if p.track(server) {
		p.workers.Go(func() { p.pump(server, client) })
		p.pump(client, server)
	}
}

// track reports whether conn may be used.
func (p *Proxy) track(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = struct{}{}
	return p.mode < cut
}

func (p *Proxy) drop(conn net.Conn) {
	_ = conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}

func (p *Proxy) pump(to, from net.Conn) {
	defer p.drop(to)
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		p.mu.Lock()
		for p.mode == stalled {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
