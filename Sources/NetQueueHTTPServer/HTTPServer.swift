internal import CLinux
import Glibc
import NetQueueCore
import NetQueueSystem

/// An HTTP/1.1 server on one listening socket, which runs on the shared event loop.
///
///     let server = try await HTTPServer.start(on: ListeningSocket(.unix(path: path))) { request, _ in
///         .task { RawResponse(status: 200, body: request.body) }
///     }
///     await server.close(within: .seconds(10))
///
/// It lives until it is closed. Unchecked because its state, like libmicrohttpd's, is confined to the loop.
package final class HTTPServer: @unchecked Sendable {
    /// Decides how a request is answered. It is called on the event loop, once for each request, and must not block.
    ///
    /// The responder is only for a handler that returns ``ServerReply/later(cancelling:)``.
    package typealias Handler = @Sendable (ServerRequest, Responder) -> ServerReply

    private static let acceptPause = Duration.milliseconds(100)

    private let listener: ListeningSocket
    private let engine: MicroHTTPDriver
    private var acceptTimer: LoopTimer?
    private var graceTimer: LoopTimer?
    private var isStarved = false
    private var isClosed = false
    private var closeWaiters: [CheckedContinuation<Void, Never>] = []

    package var address: ListenAddress { listener.address }

    package static func start(
        on listener: ListeningSocket, limits: ServerLimits = ServerLimits(), handler: @escaping Handler
    )
        async throws -> HTTPServer
    {
        let loop = try EventLoop.shared()
        return try await loop.result {
            let engine = try MicroHTTPDriver(on: loop, limits: limits, handler: handler)
            return try HTTPServer(listener, engine)
        }
    }

    private init(_ listener: ListeningSocket, _ engine: MicroHTTPDriver) throws {
        self.listener = listener
        self.engine = engine
        do {
            // Both are made now, since they are needed when there may be no descriptor to spare.
            acceptTimer = try LoopTimer(on: engine.loop) { self.resumeAccepting() }
            graceTimer = try LoopTimer(on: engine.loop) { self.finishClosing() }
            try watchListener()
        } catch {
            acceptTimer = nil
            finishClosing()
            throw error
        }
    }

    /// Gives up the address and ends idle connections. Requests under way are still answered.
    package func stopAccepting() async {
        await withCheckedContinuation { continuation in
            engine.loop.execute {
                self.closeListener()
                continuation.resume()
            }
        }
    }

    /// Stops accepting, waits up to `grace` for replies under way, and cuts off any that remain.
    package func close(within grace: Duration = .zero) async {
        await withCheckedContinuation { continuation in
            engine.loop.execute { [self] in
                if isClosed { return continuation.resume() }
                closeWaiters.append(continuation)
                closeListener()
                graceTimer?.set(after: engine.connectionCount == 0 ? .zero : grace)
                engine.onLastConnectionClosed = { self.graceTimer?.set(after: .zero) }
            }
        }
    }

    private func watchListener() throws {
        try engine.loop.watch(listener.descriptor, for: .readable) { _ in self.acceptWaitingClients() }
    }

    private func acceptWaitingClients() {
        // The bound keeps a flood of new clients from starving those that are already connected.
        for _ in 0..<32 {
            let socket = nq_accept(listener.descriptor)
            if socket >= 0 {
                isStarved = false
                engine.add(socket, acceptedOn: address)
            } else if errno == EAGAIN {
                return
            } else if errno != ECONNABORTED, errno != EINTR {
                return pauseAccepting(after: SystemError("accept a connection on \(address)"))
            }
        }
    }

    /// Without a descriptor the listener stays readable for ever. Clients wait in its backlog meanwhile.
    private func pauseAccepting(after error: any Error) {
        if !isStarved { Log.warning("\(error); new clients wait until that passes") }
        isStarved = true
        engine.loop.unwatch(listener.descriptor)
        acceptTimer?.set(after: Self.acceptPause)
    }

    private func resumeAccepting() {
        do { try watchListener() } catch { pauseAccepting(after: error) }
    }

    private func closeListener() {
        guard acceptTimer != nil else { return }
        acceptTimer = nil
        engine.loop.unwatch(listener.descriptor)
        listener.close()
        engine.windDown()
    }

    private func finishClosing() {
        isClosed = true
        graceTimer = nil
        engine.stop()
        for waiter in closeWaiters { waiter.resume() }
        closeWaiters = []
    }
}
