// Caller reads a model's response from standard input, and prints the messages that answer it.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	toolfanv1 "toolfan/v1"
)

func main() {
	server := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		server = os.Args[1]
	}
	response, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.Dial(server, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	// The server answers just before this deadline, with errors for the calls that are late.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	turn := &toolfanv1.TurnRequest_TurnJson{TurnJson: string(response)}
	result, err := toolfanv1.NewExecutorServiceClient(conn).ExecuteTurn(ctx, &toolfanv1.TurnRequest{Turn: turn})
	if err != nil {
		// Without an idempotency key, sending the turn again could repeat a write.
		log.Fatal(err)
	}
	fmt.Println(result.MessagesJson)
}
