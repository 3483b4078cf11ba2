package fakeaws

import (
	"encoding/xml"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// CreateBucket creates an empty S3 bucket.
func (s *Server) CreateBucket(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[name] = map[string][]byte{}
}

// PutObject stores an object, and creates its bucket if need be.
func (s *Server) PutObject(bucket, key string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.buckets[bucket] == nil {
		s.buckets[bucket] = map[string][]byte{}
	}
	s.buckets[bucket][key] = content
}

// DeleteObject removes an object.
func (s *Server) DeleteObject(bucket, key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.buckets[bucket], key)
}

// Objects returns a bucket's contents by key.
func (s *Server) Objects(bucket string) map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.buckets[bucket])
}

var s3Verbs = map[string]string{http.MethodGet: "Get", http.MethodPut: "Put", http.MethodHead: "Head", http.MethodDelete: "Delete"}

// s3 speaks path style, which the SDK chooses for an endpoint that is an IP address.
func (s *Server) s3(r *http.Request, body []byte, request *Request) operation {
	name, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	request.Call = Call{"s3", s3Verbs[r.Method] + "Object", name + "/" + key}
	if key == "" {
		request.Action, request.Resource = strings.Replace(s3Verbs[r.Method], "Put", "Create", 1)+"Bucket", name
	}
	query := r.URL.Query()
	if request.Action == "GetBucket" && query.Get("list-type") == "2" {
		request.Action = "ListObjectsV2"
	}
	return func() (any, *apiError) {
		if request.Action == "CreateBucket" && s.buckets[name] == nil {
			s.buckets[name] = map[string][]byte{}
		}
		bucket := s.buckets[name]
		if bucket == nil {
			return nil, &apiError{http.StatusNotFound, "NoSuchBucket", "The specified bucket does not exist"}
		}
		switch request.Action {
		case "CreateBucket", "HeadBucket":
		case "PutObject":
			if len(key) > 1024 {
				return nil, refuse("KeyTooLongError", "Your key is too long")
			}
			bucket[key] = body
		case "ListObjectsV2":
			return listObjects(bucket, query), nil
		case "DeleteObject":
			delete(bucket, key)
		case "GetObject", "HeadObject":
			if content, ok := bucket[key]; ok {
				return content, nil
			}
			return nil, &apiError{http.StatusNotFound, "NoSuchKey", "The specified key does not exist."}
		default:
			return nil, &apiError{http.StatusNotImplemented, "NotImplemented", "fakeaws has no s3 " + request.Action}
		}
		return nil, nil
	}
}

// listObjects answers with one page of keys, in order.
func listObjects(bucket map[string][]byte, query url.Values) []byte {
	type content struct {
		Key  string
		Size int
	}
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		Contents              []content
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
	}
	most, err := strconv.Atoi(query.Get("max-keys"))
	if err != nil || most < 1 || most > 1000 {
		most = 1000
	}
	for _, key := range slices.Sorted(maps.Keys(bucket)) {
		if !strings.HasPrefix(key, query.Get("prefix")) || key <= max(query.Get("continuation-token"), query.Get("start-after")) {
			continue
		}
		if len(page.Contents) == most {
			page.IsTruncated, page.NextContinuationToken = true, page.Contents[most-1].Key
			break
		}
		page.Contents = append(page.Contents, content{key, len(bucket[key])})
	}
	data, _ := xml.Marshal(page) // text and numbers
	return data
}

func writeS3(w http.ResponseWriter, reply any, err *apiError) {
	if err != nil {
		w.WriteHeader(err.status)
		_ = xml.NewEncoder(w).Encode(struct {
			XMLName       xml.Name `xml:"Error"`
			Code, Message string
		}{Code: err.code, Message: err.message})
		return
	}
	if content, ok := reply.([]byte); ok {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		w.Header().Set("ETag", `"`+md5Hex(content)+`"`)
		_, _ = w.Write(content)
	}
}
