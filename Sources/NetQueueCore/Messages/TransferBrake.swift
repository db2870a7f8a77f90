import Synchronization

/// Holds transfers still while it is on. One transfer at a time listens to it.
package final class TransferBrake: Sendable {
    private let state = Mutex<(isOn: Bool, onChange: (@Sendable () -> Void)?)>((false, nil))

    package init() {}

    package var isOn: Bool { state.withLock { $0.isOn } }

    package func set(on isOn: Bool) {
        let onChange = state.withLock { state in
            state.isOn = isOn
            return state.onChange
        }
        onChange?()
    }

    /// Asks for a call, on any thread, after each change.
    package func listen(_ onChange: (@Sendable () -> Void)?) { state.withLock { $0.onChange = onChange } }
}
