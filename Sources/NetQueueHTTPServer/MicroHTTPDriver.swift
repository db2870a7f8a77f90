internal import CMicroHTTPD
import Glibc
import NetQueueCore
import NetQueueSystem

/// One libmicrohttpd daemon and its connections, driven from the event loop.
///
/// Unchecked because it is confined to that loop. The library's callbacks carry it, and each ``ServerConnection``, as raw
/// pointers, which stay valid because the engine keeps a connection until the library reports it closed.
final class MicroHTTPDriver: @unchecked Sendable {
    /// Holds a request's head and its reply's. The library clears all of it for each request, so it is kept small.
    ///
    /// A head that does not fit gets the library's own 414 or 431. `Cookie` takes twice its size, as it is copied.
    static let poolSize = 64 << 10
    /// A client that has only just connected is about to ask something, and would not expect to have to try again.
    private static let firstRequestWait = Duration.milliseconds(250)

    let loop: EventLoop
    let limits: ServerLimits
    let handler: HTTPServer.Handler
    var onLastConnectionClosed: (() -> Void)?
    private(set) var isWindingDown = false

    private var daemon: OpaquePointer?
    private var connections: [Int32: ServerConnection] = [:]
    private var idleTimer: LoopTimer?
    private var isIdleTimerSet = false
    private var isRunScheduled = false

    var connectionCount: Int { connections.count }

    init(on loop: EventLoop, limits: ServerLimits, handler: @escaping HTTPServer.Handler) throws {
        self.loop = loop
        self.limits = limits
        self.handler = handler
        do {
            try startDaemon()
            idleTimer = try LoopTimer(on: loop) {
                self.isIdleTimerSet = false
                self.run()
                if self.isWindingDown { self.closeIdleConnections(sparingNew: false) }
            }
            try loop.watch(nq_daemon_poller(daemon), for: .readable) { _ in self.run() }
        } catch {
            stop()
            throw error
        }
    }

    /// Takes over a socket that was just accepted.
    func add(_ socket: Int32, acceptedOn address: ListenAddress) {
        guard connections.count < limits.connections else {
            DirectReply.send(last: limits.tooManyConnections.response, to: socket)
            return LingeringClose.begin(socket, on: loop)
        }
        let isTCP = if case .loopback = address { true } else { false }
        connections[socket] = ServerConnection(socket: socket, isTCP: isTCP, engine: self)
        // The library wants the peer's address only for limits per address, which are not used.
        let result = address.withSocketAddress { MHD_add_connection(daemon, socket, $0, $1) }
        if result != .YES { connections[socket] = nil }
        runSoon()
    }

    /// Lets the library do whatever it can without waiting. Never call this from one of its callbacks.
    func run() {
        guard let daemon else { return }
        MHD_run(daemon)
        var milliseconds: UInt64 = 0
        guard MHD_get_timeout(daemon, &milliseconds) == .YES else { return }
        if milliseconds == 0 {
            runSoon()
        } else if !isIdleTimerSet {
            // All connections have the same timeout, so the first deadline only ever moves later.
            isIdleTimerSet = true
            idleTimer?.set(after: .milliseconds(milliseconds))
        }
    }

    /// Runs once, after the work that is already waiting, so that replies which became ready together share a run.
    func runSoon() {
        guard !isRunScheduled else { return }
        isRunScheduled = true
        loop.execute {
            self.isRunScheduled = false
            self.run()
        }
    }

    /// Ends each connection as soon as it has no request under way.
    func windDown() {
        isWindingDown = true
        run()
        closeIdleConnections(sparingNew: true)
        isIdleTimerSet = true
        idleTimer?.set(after: Self.firstRequestWait)
    }

    func stop() {
        idleTimer = nil
        onLastConnectionClosed = nil
        guard let daemon else { return }
        // The library panics if it is stopped with a connection suspended.
        for connection in connections.values { connection.abort() }
        MHD_run(daemon)
        loop.unwatch(nq_daemon_poller(daemon))
        self.daemon = nil
        MHD_stop_daemon(daemon)
        connections = [:]
    }

    private func closeIdleConnections(sparingNew: Bool) {
        for connection in connections.values where connection.isIdle && !(sparingNew && connection.isNew) {
            connection.abort()
        }
    }

    private func startDaemon() throws(SystemError) {
        daemon = nq_start_daemon(
            Unmanaged.passUnretained(self).toOpaque(), Self.poolSize, .max, UInt32(limits.idle.milliseconds / 1000),
            { engine, handle, context, event in
                guard let engine, let handle else { return }
                Unmanaged<MicroHTTPDriver>.fromOpaque(engine).takeUnretainedValue().note(
                    event, of: handle, context: context)
            },
            { _, target, handle in
                let context = nq_connection_context(handle)
                if let target { MicroHTTPDriver.connection(context)?.begin(target: target) }
                return context
            },
            { _, _, _, method, version, bytes, count, context in
                guard let connection = MicroHTTPDriver.connection(context?.pointee), let method, let version, let count
                else { return .NO }
                let piece = UnsafeRawBufferPointer(start: bytes, count: count.pointee)
                count.pointee = 0
                return connection.advance(method: method, version: version, piece: piece) ? .YES : .NO
            },
            { _, _, context, outcome in
                MicroHTTPDriver.connection(context?.pointee)?.end(timedOut: outcome == nq_timed_out)
            })
        if daemon == nil { throw SystemError("start libmicrohttpd") }
    }

    private func note(
        _ event: MHD_ConnectionNotificationCode, of handle: OpaquePointer,
        context: UnsafeMutablePointer<UnsafeMutableRawPointer?>?
    ) {
        if event == nq_connection_started {
            guard let connection = connections[nq_connection_socket(handle)] else { return }
            context?.pointee = Unmanaged.passUnretained(connection).toOpaque()
            connection.didOpen(as: handle)
        } else if let connection = Self.connection(context?.pointee) {
            connection.willClose()
            connections[connection.socket] = nil
            if connections.isEmpty { onLastConnectionClosed?() }
        }
    }

    private static func connection(_ context: UnsafeMutableRawPointer?) -> ServerConnection? {
        context.map { Unmanaged<ServerConnection>.fromOpaque($0).takeUnretainedValue() }
    }
}
