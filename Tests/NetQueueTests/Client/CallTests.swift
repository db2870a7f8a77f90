import Dispatch
import NetQueue
import NetQueueTesting
import TestSupport
import Testing

@Suite struct CallTests {
    let request = Request<Todo>("x")
    let transport = FakeTransport { request in
        var progress = TransferProgress()
        progress.received = 22
        request.transfer.onProgress?(progress)
        return RawResponse(status: request.url.target.hasSuffix("bad") ? 500 : 200, text: teaJSON)
    }

    @Test(arguments: [false, true]) func handlersFireOnceHoweverLate(isLate: Bool) async throws {
        let call = try transport.client().call(request, startingLater: true)
        if isLate { _ = try await call.value }
        let log = Recorder<String>()
        call.onStart { log.add("start") }
            .onProgress { log.add("\($0.received) bytes") }
            .onTrace { log.add("trace \($0.response?.status ?? 0)") }
            .onSuccess { log.add($0.title) }
            .onSuccess { log.add("\($0.id)") }
            .onFailure { _ in log.add("failure") }
            .onCompletion { _ in log.add("end") }
            .start().start()
        try await eventually { log.items.contains("end") }
        #expect(log.items == ["start", "22 bytes", "trace 200", "Tea", "7", "end"])
        #expect(transport.requests.count == 1)
    }

    @Test func aHandlerRunsOnItsQueue() async throws {
        let queue = DispatchQueue(label: "mine")
        let key = DispatchSpecificKey<String>()
        queue.setSpecific(key: key, value: "mine")
        let seen = Recorder<String?>()
        try transport.client().call(Request<Todo>("bad")).onFailure(on: queue) { _ in
            seen.add(DispatchQueue.getSpecific(key: key))
        }
        try await eventually { seen.items == ["mine"] }
    }

    @Test func eventsAreASequence() async throws {
        var names: [String] = []
        for await event in try transport.client().call(request).events {
            switch event {
            case .started: names.append("started")
            case .progress: names.append("progress")
            case .trace: names.append("trace")
            case .finished(let result): names.append(try result.get().title)
            }
        }
        #expect(names == ["started", "progress", "trace", "Tea"])
    }

    @Test func callsChain() async throws {
        let client = try transport.client()
        let chained = client.call(request).then { try await client.send(Request<Todo>("todos/\($0.id)")) }.then(\.title)
        #expect(try await chained.value == "Tea")
        let recovered = client.call(Request<Todo>("bad")).then(\.id).catch {
            ($0 as? RequestError)?.response?.status ?? 0
        }
        #expect(try await recovered.value == 500)
        #expect(transport.targets == ["/api/x", "/api/todos/7", "/api/bad"])
    }

    @Test func cancellingTheEndOfAChainStopsItsRequest() async throws {
        let clock = ManualClock()
        transport.answer { _ in
            try await clock.sleep(until: clock.uptime + .seconds(1))
            return RawResponse(status: 200)
        }
        let call = try transport.client().call(request).then(\.id).catch { _ in 0 }
        try await eventually { clock.nextWake != nil }
        call.cancel()
        await #expect(throws: CancellationError.self) { try await call.value }
        try await eventually { clock.nextWake == nil }
    }

    @Test func aCallCancelledBeforeItsStartSendsNothing() async throws {
        let call = try transport.client().call(request, startingLater: true)
        call.cancel()
        await #expect(throws: CancellationError.self) { try await call.value }
        #expect(transport.requests.isEmpty)
    }

    @Test func aSuspendedCallWaitsForResume() async throws {
        let client = try transport.client()
        let held = client.call(Request<Todo>("held"), startingLater: true)
        held.suspend()
        held.start()
        _ = try await client.call(request).value
        #expect(transport.targets == ["/api/x"])
        held.resume()
        #expect(try await held.value == tea)
    }

    @Test func suspendingBrakesTheTransferUnderWay() async throws {
        let clock = ManualClock()
        transport.answer { _ in
            try await clock.sleep(until: clock.uptime + .seconds(1))
            return RawResponse(status: 200, text: teaJSON)
        }
        let call = try transport.client().call(request)
        try await eventually { clock.nextWake != nil }
        call.suspend()
        #expect(try transport.last.transfer.pauseSwitch?.isOn == true)
        clock.advance(by: .seconds(1))
        call.resume()
        #expect(try transport.last.transfer.pauseSwitch?.isOn == false)
        #expect(try await call.value == tea)
    }

    @Test func aFinishedCallIsReleased() async throws {
        weak var released: Call<Todo>?
        do {
            let call = try transport.client().call(request)
            released = call
            _ = try await call.then(\.id).value
        }
        try await eventually { released == nil }
    }
}
