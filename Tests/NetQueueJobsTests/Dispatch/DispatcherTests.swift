import NetQueueCore
import NetQueueTesting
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
}
