package redisconn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/appenv"
	"github.com/memkiller/memkiller/internal/confined"
)

const maxPEM = 1 << 20

// tlsVariable matches the names that apps give these, for which Sidekiq has none of its own.
var tlsVariable = regexp.MustCompile(`^(SIDEKIQ_)?REDIS_(?:SSL_|TLS_)?(?:(CA)(?:_?CERTS?)?|(?:CLIENT_)?(CERT|KEY))(?:_FILE|_PATH)?$`)

// tlsSetting is a file's path or PEM text, with the name of the setting that gave it.
type tlsSetting struct{ name, value string }

// tlsSettings is a private CA and a client's certificate. Each may be empty.
type tlsSettings struct{ authority, certificate, key tlsSetting }

// trust is what has been read of them.
type trust struct {
	authority []byte // PEM certificates to trust in place of the host's
	client    []tls.Certificate
}

// addVariables fills in what is still empty. Sidekiq's own variables come first.
func (s *tlsSettings) addVariables(variables appenv.Variables) {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(variables))) {
		if parts := tlsVariable.FindStringSubmatch(name); parts != nil {
			setting := map[string]*tlsSetting{"CA": &s.authority, "CERT": &s.certificate, "KEY": &s.key}[parts[2]+parts[3]]
			if setting.value == "" {
				*setting = tlsSetting{name, variables[name].Value}
			}
		}
	}
	if s.authority.value == "" {
		s.authority = tlsSetting{"SSL_CERT_FILE", variables["SSL_CERT_FILE"].Value}
	}
}

// read loads the files. No error quotes a value, which may be a key.
func (s *tlsSettings) read(access confined.Access) (t trust, err error) {
	if t.authority, err = s.authority.read(access); err != nil {
		return trust{}, err
	}
	if t.authority != nil && !x509.NewCertPool().AppendCertsFromPEM(t.authority) {
		return trust{}, fmt.Errorf("%s holds no certificate in PEM form", s.authority.name)
	}
	if s.certificate.value == "" {
		return t, nil
	}
	certificate, certificateErr := s.certificate.read(access)
	key, keyErr := s.key.read(access)
	if err := errors.Join(certificateErr, keyErr); err != nil {
		return trust{}, err
	}
	if key == nil {
		key = certificate // one file may hold both
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return trust{}, fmt.Errorf("%s and its key: %w", s.certificate.name, err)
	}
	t.client = []tls.Certificate{pair}
	return t, nil
}

func (s tlsSetting) read(access confined.Access) ([]byte, error) {
	switch {
	case s.value == "":
		return nil, nil
	case strings.Contains(s.value, "-----BEGIN "):
		return []byte(strings.ReplaceAll(s.value, `\n`, "\n")), nil
	case !strings.Contains(s.value, ".") && !strings.HasPrefix(s.value, "/"):
		return nil, fmt.Errorf("%s is neither a path nor PEM text", s.name)
	}
	if info, err := access.Stat(s.value); err == nil && info.IsDir() {
		return nil, nil // OpenSSL's directory of certificates, for which the host's stand in
	}
	content, err := access.ReadFile(s.value, maxPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name, err)
	}
	return content, nil
}

func (t Target) tlsConfig(host string) (*tls.Config, error) {
	trusted := t.trust
	if t.ofPolicy {
		var err error
		if trusted, err = t.tlsSettings.read(t.access); err != nil {
			return nil, err
		}
	}
	config := &tls.Config{ServerName: host, InsecureSkipVerify: t.skipVerify, Certificates: trusted.client}
	if trusted.authority != nil {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(trusted.authority)
	}
	return config, nil
}
