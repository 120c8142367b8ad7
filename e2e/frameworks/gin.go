package frameworks

import (
	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func newGinMiddleware(enforcer *ratelimit.Enforcer) gin.HandlerFunc {
	return func(c *gin.Context) {
		// Updated in place: the server removes an upload's temporary files through the original request.
		*c.Request = *c.Request.WithContext(keyfuncs.WithRoute(c.Request.Context(), c.FullPath()))
		request, finish, allowed := enforcer.Admit(c.Writer, c.Request)
		if !allowed {
			c.Abort()
			return
		}
		status := 0 // no refund after a panic
		defer func() { finish(status) }()
		c.Request = request
		c.Next()
		if c.Writer.Written() || len(c.Errors) == 0 { // otherwise an outer middleware sets the status later
			status = c.Writer.Status()
		}
	}
}
