// Worker offers the tool count_words until its stream ends. Run it under something that restarts it.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	toolfanv1 "toolfan/v1"
)

var countWords = &toolfanv1.Tool{
	Name:            "count_words",
	Description:     "Counts the words of a text.",
	InputSchemaJson: `{"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}`,
	Effect:          toolfanv1.Effect_EFFECT_READ,
}

func run(call *toolfanv1.Call) *toolfanv1.CallResult {
	var input struct {
		Text string `json:"text"`
	}
	err := json.Unmarshal([]byte(call.InputJson), &input)
	text := strconv.Itoa(len(strings.Fields(input.Text)))
	if err != nil {
		text = err.Error()
	}
	content := &toolfanv1.Content{Kind: &toolfanv1.Content_Text{Text: text}}
	return &toolfanv1.CallResult{CallId: call.Id, Content: []*toolfanv1.Content{content}, IsError: err != nil}
}

func main() {
	server := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		server = os.Args[1]
	}
	conn, err := grpc.Dial(server, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	stream, err := toolfanv1.NewWorkerServiceClient(conn).Work(context.Background())
	if err != nil {
		log.Fatal(err)
	}

	// A stream may not be written from several goroutines at once.
	var sending sync.Mutex
	send := func(frame *toolfanv1.WorkerFrame) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(frame) // Recv reports why a stream broke.
	}
	send(&toolfanv1.WorkerFrame{Hello: &toolfanv1.Hello{Name: "go", Tools: []*toolfanv1.Tool{countWords}}})

	for {
		frame, err := stream.Recv()
		if err == io.EOF {
			return
		}
		if err != nil {
			log.Fatal(err)
		}
		if frame.Welcome != nil {
			fmt.Println("ready")
		}
		// Cancels are passed over: a cancelled call still needs its result, and this tool is quick.
		for _, call := range frame.Calls {
			go func(call *toolfanv1.Call) {
				send(&toolfanv1.WorkerFrame{Results: []*toolfanv1.CallResult{run(call)}})
			}(call)
		}
	}
}
