internal import CSystemd
import Glibc
import NetQueueCore
import NetQueueSystem

/// Follows NetworkManager's `Metered` property over the system bus, and passes it to the `NetworkLink`.
///
/// It reads the property again after each signal that it may have changed, and when NetworkManager comes or goes. So
/// it never polls, and never starts NetworkManager.
///
/// It is `@unchecked Sendable` because it is confined to the event loop, to which its entry points move.
final class NetworkManager: @unchecked Sendable {
    private static let service = "org.freedesktop.NetworkManager"
    private static let path = "/org/freedesktop/NetworkManager"
    private static let properties = "org.freedesktop.DBus.Properties"
    private static let signals = [
        "type='signal',sender='\(service)',path='\(path)',interface='\(properties)',member='PropertiesChanged'",
        "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='\(service)'",
    ]
    /// How long a caller waits for the first answer. A later one still counts.
    private static let longestWait = Duration.seconds(3)
    /// A bus that has gone is tried after each of these, and from then on only when ``refresh()`` is called.
    private static let reconnectDelays = [1, 2, 4, 8, 16, 32].map { Duration.seconds($0) }

    private let link: NetworkLink
    private let loop: EventLoop
    private var bus: OpaquePointer?
    private var descriptor: Int32 = -1
    private var reconnectsLeft: ArraySlice<Duration> = []
    private var waiters: [AsyncStream<Never>.Continuation] = []

    /// It must live as long as the process, since sd-bus calls back without retaining it.
    init(_ link: NetworkLink) throws {
        self.link = link
        loop = try EventLoop.shared()
    }

    /// Reads the property now, first connecting to the bus if need be.
    func refresh() async {
        let (answered, waiter) = AsyncStream<Never>.makeStream()
        loop.execute { [self] in
            waiters.append(waiter)
            connectAndAsk()
        }
        let timeout = Task {
            try await SystemTime().sleep(for: Self.longestWait)
            waiter.finish()
        }
        for await _ in answered {}
        timeout.cancel()
    }

    private func connectAndAsk() {
        guard bus != nil || connect() else { return didLoseBus() }
        ask()
        process()
    }

    private func connect() -> Bool {
        guard sd_bus_open_system(&bus) >= 0 else { return false }
        descriptor = sd_bus_get_fd(bus)
        let onSignal: sd_bus_message_handler_t = { _, context, _ in
            NetworkManager.from(context)?.ask()
            return 0
        }
        return Self.signals.allSatisfy { sd_bus_add_match_async(bus, nil, $0, onSignal, nil, context) >= 0 }
    }

    private func ask() {
        var call: OpaquePointer?
        defer { sd_bus_message_unref(call) }
        guard sd_bus_message_new_method_call(bus, &call, Self.service, Self.path, Self.properties, "Get") >= 0 else {
            return
        }
        sd_bus_message_set_auto_start(call, 0)
        for text in [Self.service, "Metered"] {
            _ = text.withCString { sd_bus_message_append_basic(call, CChar(SD_BUS_TYPE_STRING), $0) }
        }
        let onReply: sd_bus_message_handler_t = { reply, context, _ in
            NetworkManager.from(context)?.receive(reply)
            return 0
        }
        // No timeout, so that a NetworkManager that is busy does not make a metered link look unmetered.
        sd_bus_call_async(bus, nil, call, onReply, context, .max)
    }

    /// The values are those of `NMMetered`. An error means that there is no NetworkManager to ask.
    private func receive(_ reply: OpaquePointer?) {
        let values: [UInt32: NetworkLink.Detection] = [1: .yes, 2: .no, 3: .guessYes, 4: .guessNo]
        var value: UInt32 = 0
        let isAnswer =
            sd_bus_message_is_method_error(reply, nil) == 0
            && sd_bus_message_enter_container(reply, CChar(SD_BUS_TYPE_VARIANT), "u") > 0
            && sd_bus_message_read_basic(reply, CChar(SD_BUS_TYPE_UINT32), &value) > 0
        if sd_bus_is_ready(bus) > 0 { reconnectsLeft = Self.reconnectDelays[...] }
        report(isAnswer ? values[value] ?? .unknown : .noNetworkManager)
    }

    private func report(_ detection: NetworkLink.Detection) {
        link.update { $0.detection = detection }
        for waiter in exchange(&waiters, with: []) { waiter.finish() }
    }

    /// Lets sd-bus do all that it can, and has the loop watch for what it needs next.
    private func process() {
        loop.preconditionIsCurrent()
        guard bus != nil else { return }
        var result = sd_bus_process(bus, nil)
        while result > 0 { result = sd_bus_process(bus, nil) }
        let wanted = sd_bus_get_events(bus)
        guard result == 0, wanted >= 0 else { return didLoseBus() }
        do {
            try loop.watch(descriptor, for: wanted & POLLOUT == 0 ? .readable : [.readable, .writable]) { _ in
                self.process()
            }
        } catch {
            didLoseBus()
        }
    }

    private func didLoseBus() {
        if descriptor >= 0 { loop.unwatch(exchange(&descriptor, with: -1)) }
        bus = sd_bus_close_unref(bus)
        report(.noNetworkManager)
        guard let delay = reconnectsLeft.popFirst() else { return }
        Task {
            try await SystemTime().sleep(for: delay)
            await self.refresh()
        }
    }

    private var context: UnsafeMutableRawPointer { Unmanaged.passUnretained(self).toOpaque() }

    private static func from(_ context: UnsafeMutableRawPointer?) -> NetworkManager? {
        context.map { Unmanaged.fromOpaque($0).takeUnretainedValue() }
    }
}
