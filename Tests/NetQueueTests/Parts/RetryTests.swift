import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct RetryTests {
    let atOnce = Retry(attempts: 3, backoff: .zero ... .zero)
    let get = Request<String>("x")
    let post = Request<String>(.post, "x")
    let ok = Result<RawResponse, RequestError>.success(RawResponse(status: 200, text: "ok"))
    let offline = RequestError(.offline, "refused")
    let lost = RequestError(.connectionLost, "reset", mayHaveBeenSent: true)

    @Test func theCountIsPerClientAndPerCall() async throws {
        let transport = FakeTransport(503)
        _ = try await failure { try await transport.client().send(get) }
        #expect(transport.requests.count == 1)
        let client = try transport.client { atOnce }
        #expect(try await failure { try await client.send(get) }.response?.status == 503)
        #expect(transport.requests.count == 1 + 3)
        _ = try await failure { try await client.send(get.with { Retry(attempts: 2, backoff: .zero ... .zero) }) }
        #expect(transport.requests.count == 1 + 3 + 2)
    }

    @Test func aPostIsRepeatedOnlyIfUnsentOrKeyed() async throws {
        #expect(try await FakeTransport(script: [.failure(offline), ok]).client { atOnce }.send(post) == "ok")
        for first in [.failure(lost), Result.success(RawResponse(status: 503))] {
            let unkeyed = FakeTransport(script: [first, ok])
            #expect(try await failure { try await unkeyed.client { atOnce }.send(post) }.mayHaveBeenSent)
            #expect(unkeyed.requests.count == 1)
            let keyed = post.with { Header(.idempotencyKey, "k") }
            #expect(try await FakeTransport(script: [first, ok]).client { atOnce }.send(keyed) == "ok")
        }
    }

    @Test func anEarlierAttemptThatWentOutIsRemembered() async throws {
        let client = try FakeTransport(script: [.failure(lost), .failure(offline)]).client { atOnce }
        let error = try await failure { try await client.send(get) }
        #expect(error.kind == .offline && error.mayHaveBeenSent && error.request != nil)
    }

    @Test func aBodyCutShortIsFetchedAgain() async throws {
        let cut = RawResponse(status: 200, body: RawBody(stream: ChunkStream("o", endingWith: lost)))
        #expect(try await FakeTransport(script: [.success(cut), ok]).client { atOnce }.send(get) == "ok")
    }

    @Test func aStreamIsNeverSentTwice() async throws {
        let transport = FakeTransport(503)
        let put = Request<Void>(.put, "x") { Body.stream(ChunkStream("a")) }
        _ = try await failure { try await transport.client { atOnce }.send(put) }
        #expect(transport.requests.count == 1)
    }

    @Test func retryAfterIsWaitedOutOrEndsTheAttempts() async throws {
        let clock = ManualClock()
        let parts = Parts {
            Retry(attempts: 2)
            Use(clock)
        }
        let busy = FakeTransport(script: [.success(RawResponse(status: 429, headers: [.retryAfter: "7"])), ok])
        async let answer = busy.client { parts }.send(get)
        try await eventually { clock.nextWake != nil }
        #expect(clock.nextWake == .seconds(7))
        clock.advance(by: .seconds(7))
        #expect(try await answer == "ok")

        let closed = FakeTransport(503, headers: [.retryAfter: "1000000000000000000000000000000"])
        #expect(try await failure { try await closed.client { parts }.send(get) }.response?.status == 503)
        #expect(closed.requests.count == 1)
    }

    @Test func cancellingAWaitThrowsCancellationError() async throws {
        let clock = ManualClock()
        let client = try FakeTransport(503).client {
            Retry(attempts: 2)
            Use(clock)
        }
        let task = Task { try await client.send(get) }
        try await eventually { clock.nextWake != nil }
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
    }

    struct Nonce: Retrier {
        func advice(on attempt: FailedAttempt) -> RetryAdvice? {
            var request = attempt.request
            request.headers["Nonce"] = attempt.response?.headers["Nonce"]
            return .retry(with: request)
        }
    }

    @Test func aRetrierMendsARefusedRequestButCannotRepeatAWrite() async throws {
        let refusal = RawResponse(status: 403, headers: ["Nonce": "n1"])
        let mended = FakeTransport(script: [.success(refusal), ok])
        #expect(try await mended.client { Use(Nonce()) }.send(post) == "ok")
        #expect(try mended.last.headers["Nonce"] == "n1")

        for (answer, attempts) in [(Result.success(refusal), 3), (.failure(lost), 1)] {
            let transport = FakeTransport(script: [answer])
            _ = try await failure { try await transport.client { Use(Nonce()) }.send(post) }
            #expect(transport.requests.count == attempts)
        }
    }

    @Test func aPostThatWasActedOnIsNotRepeatedForWhatFollowed() async throws {
        let redirect = RawResponse(status: 303, headers: [.location: "/receipt"])
        let unreadable = RawResponse(status: 200, body: RawBody(stream: ChunkStream("o", endingWith: offline)))
        for answers in [[redirect, RawResponse(status: 403)], [unreadable]] {
            let transport = FakeTransport(script: answers.map(Result.success))
            #expect(try await failure { try await transport.client { Use(Nonce()) }.send(post) }.mayHaveBeenSent)
            #expect(transport.requests.count { $0.method == .post } == 1)
        }
    }
}
