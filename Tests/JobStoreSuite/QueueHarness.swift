import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import TestSupport

/// A real queue on a store, delivering to a fake server. It starts paused.
package struct QueueHarness: Sendable {
    package let queue: JobQueue
    package let server = FakeTransport { _ in RawResponse(status: 200, text: #"{"id":1337}"#) }

    package init(_ open: @escaping JobStoreCheck.Open, _ adjust: (inout QueueSettings) -> Void = { _ in }) async throws
    {
        var settings = QueueSettings()
        settings.delivery.retry.backoffMin = .milliseconds(1)
        settings.delivery.retry.backoffMax = .milliseconds(5)
        settings.delivery.probeMax = .milliseconds(5)
        adjust(&settings)
        queue = try await JobQueue(store: open, settings: settings) { [server] _, redirects in
            RequestExecutor(redirects: redirects, transport: server)
        }
        _ = try await queue.set(paused: true, nil)
    }

    /// The paths that the server was asked for, in order.
    package var arrivals: [String] { server.requests.map(\.url.target) }

    package func resume() async throws { _ = try await queue.set(paused: false, nil) }

    @discardableResult
    package func send(_ path: String, body: String = "", _ edit: (inout JobOptions) -> Void = { _ in }) async throws
        -> JobID
    {
        var options = JobOptions()
        edit(&options)
        let target = try JobTarget(parsing: "https://shop.example" + path)
        return try await queue.submit(NewJob(.post, target, body: RawBody(Data(body.utf8)), options: options)).id
    }

    /// Waits for a job to end, and returns its state and any reason, as "failed rejected".
    package func outcome(of id: JobID) async throws -> String {
        let job = try await queue.wait(for: id, timeout: .seconds(60))
        return job.visibleState.rawValue + (job.reason.map { " \($0)" } ?? "")
    }
}
