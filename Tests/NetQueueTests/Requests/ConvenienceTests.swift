import Dispatch
import Foundation
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

// This file imports Foundation, as an app does that calls `localizedDescription`.
@Suite struct ConvenienceTests {
    @Test func errorsDescribeTheirCauseToFoundation() {
        let errors: [any Error] = [
            RequestError(.offline, "connection refused"), StorageError(.damaged, "bad checksum"),
        ]
        #expect(errors.map(\.localizedDescription) == ["connection refused", "bad checksum"])
        #expect(#expect(throws: (any Error).self) { try RawURL("shop") }?.localizedDescription.contains("http") == true)
    }

    @Test func aClientTakesAURL() throws {
        #expect(try Client(#require(URL(string: "https://shop.example/api"))).name == "https://shop.example/api")
    }

    @Test func aQueryTakesEncodableValuesInOrder() async throws {
        let id = try #require(UUID(uuidString: "E621E1F8-C36C-495A-93FC-0C247A3E6E5F"))
        let request = Request<Void>("a") {
            Query("since", Date(timeIntervalSince1970: 0))
            Query("n", 1)
            Query("id", id)
            Query("none", Date?.none)
            Query("nil", nil)
            Query("tag", ["x", "y"])
        }
        #expect(try await sent(request).url.target == "/api/a?since=1970-01-01T00%3A00%3A00Z&n=1&id=\(id)&tag=x&tag=y")
    }

    @Test func aJSONBodyTakesNestedLiterals() async throws {
        let name = "Ada"
        let missing: Int? = nil
        let nested = Request<Void>(.post, "a") {
            Body.json([
                "user": ["name": name, "age": missing as Any, "todo": tea], "tags": ["a", 1, [true]], "note": nil,
            ])
        }
        let expected = #"{"note":null,"tags":["a",1,[true]],"user":{"age":null,"name":"Ada","todo":\#(teaJSON)}}"#
        #expect(try await sent(nested).body.text == expected)
        let list = Request<Void>(.post, "a") { Body.json([["at": Date(timeIntervalSince1970: 0), "n": 1], 2]) }
        #expect(try await sent(list).body.text == #"[{"at":"1970-01-01T00:00:00Z","n":1},2]"#)

        struct Opaque {}
        let error = try await failure {
            try await sent(Request<Void>(.post, "a") { Body.json(["a": ["b": Opaque()]]) })
        }
        #expect(error.kind == .invalidRequest && error.message == "cannot encode a.b: Opaque is not Encodable")
    }

    @Test func anErrorBodyComesBackAsItsType() async throws {
        func refusal(_ body: String, _ part: ErrorBody) async throws -> RequestError {
            try await failure { try await FakeTransport(422, text: body).client { part }.send(Request<Void>("a")) }
        }
        let typed = try await refusal(#"{"message":"no"}"#, ErrorBody(TodoError.self))
        #expect(typed.serverError(as: TodoError.self)?.message == "no" && typed.serverError(as: String.self) == nil)
        for (body, path) in [("no\n", ""), (#""no""#, ""), (#"{"error":"no"}"#, "error")] {
            for part in [ErrorBody(String.self, at: path), ErrorBody(String?.self, at: path)] {
                let error = try await refusal(body, part)
                #expect(
                    error.serverError(as: String.self) == "no" && error.message == #"the server answered 422: "no""#)
            }
        }
        let optional = ErrorBody(TodoError?.self)
        #expect(try await refusal(#"{"message":"no"}"#, optional).serverError(as: TodoError.self)?.message == "no")
        for body in ["", "null"] { #expect(try await refusal(body, optional).serverError == nil) }
        #expect(try await refusal(#"["a"]"#, ErrorBody([String].self)).serverError(as: [String].self) == ["a"])
    }

    @Test func callbacksRunOnTheClientsQueue() async throws {
        let folder = try TemporaryFolder()
        let key = DispatchSpecificKey<Bool>()
        let queue = DispatchQueue(label: "app")
        queue.setSpecific(key: key, value: true)
        let places = Recorder<Bool>()
        let note: @Sendable () -> Void = { places.add(DispatchQueue.getSpecific(key: key) == true) }
        let client = try FakeTransport(text: teaJSON).client { CallbackQueue(queue) }
        let observing = client.observe { _ in note() }
        client.call(Request<Todo>("a")).onStart(note).then(\.id).onSuccess { _ in note() }
        try await eventually { places.items.count == 3 }
        observing.cancel()
        try await client.download(Request<Void>("a"), to: folder["file"]) { _ in note() }
        try await eventually { places.items.count > 3 }
        #expect(!places.items.contains(false))
    }

    @Test func aLogsSinkRunsOnTheClientsQueue() async throws {
        let key = DispatchSpecificKey<Bool>()
        let queue = DispatchQueue(label: "app")
        queue.setSpecific(key: key, value: true)
        let places = Recorder<Bool>()
        let client = try FakeTransport(text: teaJSON).client {
            TrafficLog { _ in places.add(DispatchQueue.getSpecific(key: key) == true) }
        }
        try await client.send(Request<Todo>("a"))
        #expect(places.items == [false])
        try await client.with { CallbackQueue(queue) }.send(Request<Todo>("a"))
        try await eventually { places.items == [false, true] }
    }

    @Test func progressHasAFraction() {
        var progress = TransferProgress()
        #expect(progress.fraction == nil)
        progress.totalToSend = 8
        progress.sent = 2
        #expect(progress.fraction == 0.25)
        progress.sent = 8
        progress.received = 4
        #expect(progress.fraction == nil)
        progress.totalToReceive = 8
        #expect(progress.fraction == 0.75)
    }

    @Test func aResponseCanBeMade() {
        let response = Response(value: tea, status: 201, headers: ["Link": "</b>; rel=next"], source: .stale)
        #expect(response.value == tea && response.status == 201 && response.source == .stale)
        #expect(response.link("next") == "http://localhost/b")
    }
}
