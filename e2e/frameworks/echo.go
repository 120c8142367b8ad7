package frameworks

import (
	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newEchoMiddleware(enforcer *ratelimit.Enforcer) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			// Updated in place: the server removes an upload's temporary files through the original request.
			*c.Request() = *c.Request().WithContext(keyfuncs.WithRoute(c.Request().Context(), c.Path()))
			request, finish, allowed := enforcer.Admit(c.Response(), c.Request())
			if !allowed {
				return nil
			}
			status := 0 // no refund after a panic
			defer func() { finish(status) }()
			c.SetRequest(request)
			err := next(c)
			_, status = echo.ResolveResponseStatus(c.Response(), err)
			return err
		}
	}
}
