package redistest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	host = "127.0.0.1"

	// Ports and their Cluster bus ports lie below those that systems give to outgoing connections,
	// which could otherwise take a killed server's port before it restarts.
	firstPort = 12_000
	busOffset = 10_000
)

func findFreePort() (int, error) {
	for range 100 {
		if port := firstPort + rand.IntN(busOffset); isPortFree(port) && isPortFree(port+busOffset) {
			return port, nil
		}
	}
	return 0, errors.New("no free loopback port")
}

func isPortFree(port int) bool {
	listener, err := net.Listen("tcp", formatAddress(port))
	return err == nil && listener.Close() == nil
}

func formatAddress(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// FreeAddr returns a loopback address for a server's second port.
func FreeAddr() (string, error) {
	port, err := findFreePort()
	return formatAddress(port), err
}
