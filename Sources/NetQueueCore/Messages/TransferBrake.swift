import Synchronization

/// Holds any number of transfers still while it is on.
package final class TransferBrake: Sendable {
    private let state = Mutex<(isOn: Bool, held: [ObjectIdentifier: @Sendable () -> Void])>((false, [:]))

    package init() {}

    package var isOn: Bool { state.withLock { $0.isOn } }

    package func set(on isOn: Bool) {
        let released = state.withLock { state in
            state.isOn = isOn
            if isOn { return [@Sendable () -> Void]() }
            defer { state.held = [:] }
            return Array(state.held.values)
        }
        for goOn in released { goOn() }
    }

    /// Returns whether the brake is on. If so, `goOn` is called once, on any thread, when it is released.
    package func holds(_ transfer: ObjectIdentifier, until goOn: @escaping @Sendable () -> Void) -> Bool {
        state.withLock { state in
            if state.isOn { state.held[transfer] = goOn }
            return state.isOn
        }
    }
}
