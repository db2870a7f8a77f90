import Glibc
import NetQueueCore
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

@testable import NetQueueJobs

@Suite struct DispatcherTests {
    @Test(arguments: [false, true]) func aStopDuringThePortalsProbeSpendsNoAttempt(atMostOnce: Bool) async throws {
        let folder = try TemporaryFolder()
        let server = FakeTransport { request in
            guard request.method == .get else { return RawResponse(status: 511) }
            try await Task.sleep(for: .seconds(600))
            return RawResponse(status: 200)
        }
        var settings = QueueSettings()
        settings.delivery.probeMax = .milliseconds(5)
        let queue = try await JobQueue(
            store: { [path = folder.path] in try SQLiteJobStore(folder: path) }, settings: settings
        ) { _, _ in
            RequestExecutor(transport: server)
        }
        var options = JobOptions()
        options.atMostOnce = atMostOnce
        let id = try await queue.submit(NewJob(.post, JobTarget(parsing: "http://shop.example/"), options: options)).id
        try await eventually("the probe") { server.requests.contains { $0.method == .get } }
        try await queue.stop(grace: .zero)

        let job = try JobStateMachine(store: SQLiteJobStore(folder: folder.path)).job(id)
        #expect(job.state == .waiting && job.attempts == 0 && !job.mayHaveBeenSeen)
    }

    /// The outcome is refused either before the stop, or only once the stop has cut the attempt short.
    @Test(arguments: [false, true]) func aStopEndsThoughTheStoreRefusesAnOutcome(serverHangs: Bool) async throws {
        let folder = try TemporaryFolder()
        let server = FakeTransport { _ in
            if serverHangs { try await Task.sleep(for: .seconds(600)) }
            return RawResponse(status: 200)
        }
        let disk = FaultyDisk()
        disk.nextFault = { server.requests.isEmpty ? nil : .failing(EIO) }
        let queue = try await JobQueue(
            store: { [path = folder.path] in try SQLiteJobStore(folder: path, logFile: disk.open) }
        ) { _, _ in
            RequestExecutor(transport: server)
        }
        _ = try await queue.submit(NewJob(.post, JobTarget(parsing: "https://shop.example/")))
        try await eventually("the attempt") {
            serverHangs ? !server.requests.isEmpty : queue.committer.lastFailure != nil
        }

        let hasStopped = Mutex(false)
        Task {
            // Closing a store that fails may throw.
            try? await queue.stop(grace: .zero)
            hasStopped.withLock { $0 = true }
        }
        try await eventually("the stop") { hasStopped.withLock { $0 } }
        #expect(server.requests.count == 1)
    }

    @Test func aPublicOnlyJobThatCannotGoPastTheProxyHoldsBackNoOtherGroup() async throws {
        let folder = try TemporaryFolder()
        let server = FakeTransport { request in
            if request.transfer.publicOnly { throw RequestError(.offline, "connection refused", request: request) }
            return RawResponse(status: 200)
        }
        var settings = QueueSettings()
        settings.delivery.transfer.proxy = "http://proxy.example:3128"
        // The clock stands still, so no probe ever comes due.
        let queue = try await JobQueue(
            store: { [path = folder.path] in try SQLiteJobStore(folder: path, time: ManualClock()) }, settings: settings
        ) { _, _ in
            RequestExecutor(transport: server)
        }
        let target = try JobTarget(parsing: "https://shop.example/")
        var options = JobOptions()
        options.group = "strangers"
        options.publicOnly = true
        let direct = try await queue.submit(NewJob(.post, target, options: options)).id
        let partition = try await queue.job(direct).partition
        try await eventually("the refusal") {
            queue.activity(of: [partition]).destinations.values.first?.state == .offline
        }

        let proxied = try await queue.submit(NewJob(.post, target)).id
        try await eventually("the delivery") { try await queue.job(proxied).state == .delivered }
        #expect(server.requests.map(\.transfer.publicOnly) == [true, false])
        try await queue.stop(grace: .zero)
    }
}
