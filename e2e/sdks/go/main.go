// A sender and a sink that use the CloudEvents SDK for Go, and a stream function that changes nothing.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	"github.com/cloudevents/sdk-go/v2/binding/spec"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/cloudevents/sdk-go/v2/types"
)

// An event as the test describes it, with the URL that it goes to or the path that it came to.
type description struct {
	Target     string            `json:"target"`
	Structured bool              `json:"structured,omitempty"`
	Attributes map[string]string `json:"attributes"`
	Data       []byte            `json:"data"`
}

// send posts the described event, and answers with the status that it got.
func send(writer http.ResponseWriter, request *http.Request) error {
	var wanted description
	if err := json.NewDecoder(request.Body).Decode(&wanted); err != nil {
		return err
	}
	event := cloudevents.NewEvent()
	for name, value := range wanted.Attributes {
		if err := spec.V1.SetAttribute(event.Context, name, value); err != nil {
			return err
		}
	}
	mediaType := event.DataMediaType()
	event.DataEncoded = wanted.Data
	event.DataBase64 = mediaType != cloudevents.ApplicationJSON && !strings.HasPrefix(mediaType, "text/")

	client, err := cloudevents.NewClientHTTP(cloudevents.WithTarget(wanted.Target))
	if err != nil {
		return err
	}
	context := cloudevents.WithEncodingBinary(request.Context())
	if wanted.Structured {
		context = cloudevents.WithEncodingStructured(request.Context())
	}
	var answer *cehttp.Result
	if result := client.Send(context, event); !cloudevents.ResultAs(result, &answer) {
		return result
	}
	_, err = fmt.Fprint(writer, answer.StatusCode)
	return err
}

// receive prints what the SDK reads, on one line.
func receive(_ http.ResponseWriter, request *http.Request) error {
	event, err := cloudevents.NewEventFromHTTPRequest(request)
	if err != nil {
		return err
	}
	attributes := map[string]string{
		"id":              event.ID(),
		"source":          event.Source(),
		"type":            event.Type(),
		"subject":         event.Subject(),
		"datacontenttype": event.DataContentType(),
	}
	for name, value := range event.Extensions() {
		if attributes[name], err = types.Format(value); err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(description{Target: request.URL.Path, Attributes: attributes, Data: event.Data()})
}

// echo answers a bundle with itself, so an input goes to the output that has its parameter's name.
// It refuses events of the type test.refused.
func echo(writer http.ResponseWriter, request *http.Request) error {
	bundle, err := io.ReadAll(request.Body)
	if err != nil {
		return err
	}
	if bytes.Contains(bundle, []byte(`"test.refused"`)) {
		return errors.New("refused")
	}
	writer.Header().Set("content-type", request.Header.Get("content-type"))
	if bytes.Contains(bundle, []byte(`"test.traced `)) {
		return reportTrace(writer, request, bundle)
	}
	_, err = writer.Write(bundle)
	return err
}

var failedOnce sync.Map

// reportTrace fails each event once. Then it answers with a new one, whose data is the trace context that it got.
func reportTrace(writer http.ResponseWriter, request *http.Request, bundle []byte) error {
	var inputs struct {
		Event struct {
			Traceparent string
			Data        struct{ Name string }
		}
	}
	if err := json.Unmarshal(bundle, &inputs); err != nil {
		return err
	}
	name := inputs.Event.Data.Name
	if _, again := failedOnce.LoadOrStore(name, true); !again {
		writer.WriteHeader(http.StatusServiceUnavailable)
		return nil
	}
	seen := map[string]string{
		"header":    request.Header.Get("traceparent"),
		"state":     request.Header.Get("tracestate"),
		"extension": inputs.Event.Traceparent,
	}
	event := map[string]any{"specversion": "1.0", "id": name, "source": "/echo", "type": "test.traced", "data": seen}
	return json.NewEncoder(writer).Encode(map[string]any{"event": event})
}

type handler func(http.ResponseWriter, *http.Request) error

func (handle handler) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	if err := handle(writer, request); err != nil {
		log.Print(err)
		http.Error(writer, err.Error(), http.StatusBadRequest)
	}
}

func main() {
	if socket := os.Getenv("UNIX_DOMAIN_SOCKET"); socket != "" {
		listener, err := net.Listen("unix", socket)
		if err != nil {
			log.Fatal(err)
		}
		log.Fatal(http.Serve(listener, handler(echo)))
	}
	http.Handle("/send", handler(send))
	http.Handle("/", handler(receive))
	log.Fatal(http.ListenAndServe(":8080", nil))
}
