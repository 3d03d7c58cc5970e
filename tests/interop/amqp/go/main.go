// The worker that test_workers.py describes, with go-amqp.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/Azure/go-amqp"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func send(session *amqp.Session, address string, message *amqp.Message) {
	message.Header = &amqp.MessageHeader{Durable: true, Priority: 4}
	sender := must(session.NewSender(ctx, address, nil))
	check(sender.Send(ctx, message, nil))
	check(sender.Close(ctx))
}

func subscribe(session *amqp.Session, name string) *amqp.Receiver {
	return must(session.NewReceiver(ctx, "topic://"+name+".orders", &amqp.ReceiverOptions{
		Name:               "sub",
		SourceDurability:   amqp.DurabilityUnsettledState,
		SourceExpiryPolicy: amqp.ExpiryPolicyNever,
		Filters:            []amqp.LinkFilter{amqp.NewSelectorFilter("wanted = TRUE")},
	}))
}

func answer(session *amqp.Session, name string) {
	receiver := subscribe(session, name)
	for count := 0; count < 2; count++ {
		order := must(receiver.Receive(ctx, nil))
		check(receiver.AcceptMessage(ctx, order))
		send(session, *order.Properties.ReplyTo, &amqp.Message{
			Value:                 order.Value,
			Properties:            &amqp.MessageProperties{CorrelationID: order.Properties.MessageID},
			ApplicationProperties: map[string]any{"n": order.ApplicationProperties["n"].(int64) * 2},
		})
	}
}

func settle(session *amqp.Session, name string) {
	receiver := must(session.NewReceiver(ctx, name, nil))
	next := func() *amqp.Message {
		message := must(receiver.Receive(ctx, nil))
		fmt.Println(message.Header.DeliveryCount)
		return message
	}
	check(receiver.ReleaseMessage(ctx, next()))
	check(receiver.ModifyMessage(ctx, next(), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	check(receiver.RejectMessage(ctx, next(), &amqp.Error{Condition: amqp.ErrCondInternalError}))
	check(receiver.Close(ctx))
}

func ask(session *amqp.Session, name string) {
	replies := must(session.NewReceiver(ctx, "", &amqp.ReceiverOptions{DynamicAddress: true}))
	address := replies.Address()
	send(session, name, &amqp.Message{
		Value:      strings.Repeat("馒头", 50_000),
		Properties: &amqp.MessageProperties{ReplyTo: &address},
	})
	reply := must(replies.Receive(ctx, nil))
	check(replies.AcceptMessage(ctx, reply))
	fmt.Println(reply.Value)
}

func main() {
	url, name, job := os.Args[1], os.Args[2], os.Args[3]
	options := &amqp.ConnOptions{ContainerID: name, SASLType: amqp.SASLTypeAnonymous()}
	connection := must(amqp.Dial(ctx, url, options))
	session := must(connection.NewSession(ctx, nil))
	map[string]func(*amqp.Session, string){
		"subscribe": func(session *amqp.Session, name string) { subscribe(session, name) },
		"answer":    answer,
		"settle":    settle,
		"ask":       ask,
	}[job](session, name)
	check(session.Close(ctx))
	check(connection.Close())
}
