package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

const (
	// callTimeout bounds one call to the API server.
	callTimeout = 15 * time.Second
	// serverBoot is how long an API server that has come back may refuse everyone, since it answers before it has loaded its roles.
	serverBoot = 2 * time.Minute
)

// call runs one request, and decodes its answer into a pointer unless that is nil.
// It is not cancelled half-way, or a write could reach the server after the next one.
func (s *Supervisor) call(ctx context.Context, into any, request func(clients) *rest.Request) error {
	c, err := s.clients()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	result := request(c).Do(ctx)
	if err := result.Error(); err != nil {
		return s.judgeFailure(err)
	}
	if into == nil {
		return nil
	}
	body, _ := result.Raw() // its error is the same
	return json.Unmarshal(body, into)
}

// judgeFailure turns a refusal that closely follows an outage into an error that may pass.
func (s *Supervisor) judgeFailure(err error) error {
	if mayPass(err) {
		s.lastOutage.Store(new(time.Now()))
		return err
	}
	outage := s.lastOutage.Load()
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
	if refused && outage != nil && time.Since(*outage) < serverBoot {
		return errors.New("the API server has just come back, and may not have loaded its roles yet: " + err.Error())
	}
	return err
}

// mayPass says that a call has failed, and not because the server has refused it.
func mayPass(err error) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	return err != nil && (!answered || answer.ErrStatus.Code >= 500 || apierrors.IsTooManyRequests(err))
}
