internal import CLinux
import Glibc
import NetQueueCore
import NetQueueSystem

/// An HTTP/1.1 server on one listening socket. The daemon runs one for its socket API and one for each gateway.
///
///     let server = try await HTTPServer.start(on: ListeningSocket(.unix(path: path))) { request, _ in
///         .task { RawResponse(status: 200, body: request.body) }
///     }
///     await server.close(within: .seconds(10))
///
/// It accepts connections and passes them to a ``MicroHTTPDriver``. It stays alive until it is closed.
/// `@unchecked Sendable` because its state is confined to the shared event loop.
package final class HTTPServer: @unchecked Sendable {
    /// Decides how a request is answered. It is called on the event loop, once for each request, and must not block.
    ///
    /// The responder is only for a handler that returns ``ServerReply/later(cancelling:)``.
    package typealias Handler = @Sendable (ServerRequest, Responder) -> ServerReply

    private static let acceptPause = Duration.milliseconds(100)

    private let listener: ListeningSocket
    private let driver: MicroHTTPDriver
    private let budget = ConnectionBudget.shared
    private var acceptTimer: LoopTimer?
    private var graceTimer: LoopTimer?
    private var isAcceptFailing = false
    private var isClosed = false
    private var closeWaiters: [CheckedContinuation<Void, Never>] = []

    package var address: ListenAddress { listener.address }

    package static func start(
        on listener: ListeningSocket, limits: ServerLimits = ServerLimits(), handler: @escaping Handler
    ) async throws -> HTTPServer {
        let loop = try EventLoop.shared()
        return try await loop.result {
            try HTTPServer(listener, MicroHTTPDriver(on: loop, limits: limits, handler: handler))
        }
    }

    private init(_ listener: ListeningSocket, _ driver: MicroHTTPDriver) throws {
        self.listener = listener
        self.driver = driver
        do {
            // Each timer needs a file descriptor, so both are created now: there may be none left when they are used.
            acceptTimer = try LoopTimer(on: driver.loop) { self.resumeAccepting() }
            graceTimer = try LoopTimer(on: driver.loop) { self.finishClosing() }
            try watchListener()
        } catch {
            acceptTimer = nil
            finishClosing()
            throw error
        }
    }

    /// Closes the listening socket and idle connections. Requests in progress are still answered.
    package func stopAccepting() async { try? await driver.loop.result { self.closeListener() } }

    /// Stops accepting, waits up to `grace` for the responses in progress, and then closes every connection.
    package func close(within grace: Duration = .zero) async {
        await withCheckedContinuation { continuation in
            driver.loop.execute { [self] in
                if isClosed { return continuation.resume() }
                closeWaiters.append(continuation)
                closeListener()
                graceTimer?.set(after: driver.connectionCount == 0 ? .zero : grace)
                driver.onLastConnectionClosed = { self.graceTimer?.set(after: .zero) }
            }
        }
    }

    private func watchListener() throws {
        try driver.loop.watch(listener.descriptor, for: .readable) { _ in self.acceptWaitingClients() }
    }

    private func acceptWaitingClients() {
        driver.loop.preconditionIsCurrent()
        // The bound keeps a flood of new clients from starving those that are already connected.
        for _ in 0..<32 {
            guard budget.makeRoom() else { return pauseAccepting(after: TooManyClients()) }
            let socket = nq_accept(listener.descriptor)
            if socket >= 0 {
                driver.add(socket, acceptedOn: address)
            } else if errno == EAGAIN {
                // Only now has every waiting client been accepted, so one shortage is logged once.
                isAcceptFailing = false
                return
            } else if errno != ECONNABORTED, errno != EINTR {
                return pauseAccepting(after: SystemError("accept a connection on \(address)"))
            }
        }
    }

    /// Stops watching the listener for a moment. When file descriptors run out it stays readable, and the loop would
    /// spin. New clients wait in the backlog.
    private func pauseAccepting(after error: any Error) {
        if !isAcceptFailing { Log.warning("\(error); new clients wait until that passes") }
        isAcceptFailing = true
        driver.loop.unwatch(listener.descriptor)
        acceptTimer?.set(after: Self.acceptPause)
    }

    private func resumeAccepting() {
        do { try watchListener() } catch { pauseAccepting(after: error) }
    }

    private func closeListener() {
        driver.loop.preconditionIsCurrent()
        guard acceptTimer != nil else { return }
        acceptTimer = nil
        driver.loop.unwatch(listener.descriptor)
        listener.close()
        driver.beginShutdown()
    }

    private func finishClosing() {
        isClosed = true
        graceTimer = nil
        driver.stop()
        for waiter in exchange(&closeWaiters, with: []) { waiter.resume() }
    }
}
