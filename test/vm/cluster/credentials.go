package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

const (
	certFile   = runDir + "/cert.pem"
	keyFile    = runDir + "/key.pem"
	tokensFile = runDir + "/tokens.csv"
	// The kubelet has an identity of its own, so that the Node authorizer applies to it.
	kubeletKubeconfig = runDir + "/kubelet.kubeconfig"
	adminTokenFile    = runDir + "/admin.token"
)

// writeCredentials makes one self-signed certificate that is the authority, serves the API and the
// kubelet, and lets the one call the other. Its key also signs the tokens of service accounts.
func writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "cluster"},
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{NodeName, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPAddresses: []net.IP{net.ParseIP(NodeIP), net.ParseIP(apiServiceIP)},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	keyBytes, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	admin, kubelet := rand.Text(), rand.Text()
	return writeFiles(0o600, map[string]string{
		certFile:          string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		keyFile:           string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes})),
		tokensFile:        fmt.Sprintf("%s,admin,admin,system:masters\n%s,system:node:%s,kubelet,system:nodes\n", admin, kubelet, NodeName),
		adminTokenFile:    admin,
		Kubeconfig:        kubeconfig(admin),
		kubeletKubeconfig: kubeconfig(kubelet),
	})
}

func kubeconfig(token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: guest, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: guest, user: {token: %q}}]
contexts: [{name: guest, context: {cluster: guest, user: guest}}]
current-context: guest
`, apiURL, certFile, token)
}
