module mantou/interop

go 1.19

// The last release that Go 1.19, which Debian 12 has, can build.
require github.com/Azure/go-amqp v1.6.0
