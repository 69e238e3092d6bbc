package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/httplimit"
	"github.com/ratelimit/ratelimit/local"
)

func isRight(r *http.Request) bool { return r.URL.Query().Get("password") == "right" }

// frameworks serve a login in each one's own way, behind the recipe in docs/middleware.md.
var frameworks = map[string]func(*ratelimit.Limiter, httplimit.Rule) http.Handler{
	"gin": func(lim *ratelimit.Limiter, rule httplimit.Rule) http.Handler {
		gin.SetMode(gin.ReleaseMode)
		router, guard := gin.New(), httplimit.NewGuard(lim, nil, rule)
		router.Use(func(c *gin.Context) {
			pass, admitted := guard.Admit(c.Writer, c.Request)
			if !admitted {
				c.Abort()
				return
			}
			defer pass.Release()
			c.Next()
			pass.Finish(c.Writer.Status())
		})
		router.POST("/login", func(c *gin.Context) {
			if !isRight(c.Request) {
				c.Status(http.StatusUnauthorized)
			}
		})
		return router
	},
	"echo": func(lim *ratelimit.Limiter, rule httplimit.Rule) http.Handler {
		guard := httplimit.NewGuard(lim, nil, rule)
		return echoWith(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				if pass, admitted := guard.Admit(c.Response(), c.Request()); admitted {
					defer pass.Release()
					if err := next(c); err != nil {
						c.Error(err) // writes the status
					}
					pass.Finish(c.Response().Status)
				}
				return nil
			}
		})
	},
	"echo, wrapped": func(lim *ratelimit.Limiter, rule httplimit.Rule) http.Handler {
		return echoWith(echo.WrapMiddleware(httplimit.Middleware(lim, nil, rule)))
	},
	"chi": func(lim *ratelimit.Limiter, rule httplimit.Rule) http.Handler {
		router := chi.NewRouter()
		router.Use(httplimit.Middleware(lim, nil, rule))
		router.Post("/login", func(w http.ResponseWriter, r *http.Request) {
			if isRight(r) {
				w.WriteHeader(http.StatusOK)
			} else {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})
		return router
	},
}

func echoWith(middleware echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.Use(middleware)
	e.POST("/login", func(c echo.Context) error {
		if !isRight(c.Request()) {
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusOK)
	})
	return e
}

func TestOnlyFailedLoginsCountUnderRealFrameworks(t *testing.T) {
	for name, build := range frameworks {
		t.Run(name, func(t *testing.T) {
			failed := func(status int) bool { return status == http.StatusUnauthorized }
			handler := build(ratelimit.New(local.New(nil)), httplimit.Rule{Limit: dailyLimit(ratelimit.SlidingLog, 5), CountIf: failed})
			try := func(password string) map[int]int {
				statuses := map[int]int{}
				for range 12 {
					w := httptest.NewRecorder()
					handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login?password="+password, nil))
					statuses[w.Code]++
					assert.NotEmpty(t, w.Header().Get("RateLimit"))
				}
				return statuses
			}
			assert.Equal(t, map[int]int{200: 12}, try("right"))
			assert.Equal(t, map[int]int{401: 5, 429: 7}, try("wrong"))
		})
	}
}
