package main

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"path/filepath"
	"strings"
)

// redisURL words envoyproxy/ratelimit's REDIS_ variables as --redis.
func (e *upstreamEnv) redisURL() (string, error) {
	entries := strings.Fields(strings.ReplaceAll(e.RedisURL, ",", " "))
	u, query, topology := url.URL{Scheme: "redis", User: parseAuth(e.RedisAuth)}, url.Values{}, strings.ToLower(e.RedisType)
	switch {
	case topology == "single" && len(entries) == 1:
		if strings.EqualFold(e.RedisSocket, "unix") && !strings.Contains(entries[0], "://") {
			if u.Scheme, u.Path = "unix", entries[0]; !filepath.IsAbs(u.Path) {
				return "", errors.New("REDIS_URL is not the absolute path of a socket; for a host and port, set REDIS_SOCKET_TYPE=tcp")
			}
			return u.String(), nil
		}
	case topology == "cluster" && len(entries) > 0:
	case topology == "sentinel" && len(entries) > 1:
		query.Set("master_name", entries[0])
		if password, ok := u.User.Password(); ok {
			query["username"], query["password"] = []string{u.User.Username()}, []string{password}
		}
		u.User, entries = parseAuth(e.SentinelAuth), entries[1:]
	default:
		return "", errors.New("REDIS_TYPE must be single, with one address in REDIS_URL; cluster; or sentinel, with the master's name and then addresses")
	}

	var hosts []string
	for _, entry := range entries {
		if !strings.Contains(entry, "://") {
			entry = "redis://" + entry
		}
		given, err := url.Parse(entry)
		if err != nil || given.Host == "" {
			return "", errors.New("REDIS_URL holds what is neither host:port nor a URL with its password percent-encoded")
		}
		if e.RedisTLS || given.Scheme == "rediss" {
			u.Scheme = "rediss"
		}
		hosts, u.User, u.Path = append(hosts, given.Host), cmp.Or(u.User, given.User), given.Path
		maps.Copy(query, given.Query())
	}
	if topology != "single" {
		u.Scheme += "+" + topology
	}
	query["addr"] = hosts[1:]
	u.Host, u.RawQuery = hosts[0], query.Encode()
	return u.String(), nil
}

// parseAuth reads "password" or "user:password".
func parseAuth(auth string) *url.Userinfo {
	user, password, hasUser := strings.Cut(auth, ":")
	switch {
	case auth == "":
		return nil
	case hasUser:
		return url.UserPassword(user, password)
	}
	return url.UserPassword("", auth)
}
