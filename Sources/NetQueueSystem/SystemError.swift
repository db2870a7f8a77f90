import Glibc

/// A failed system call: its `errno`, and the action that was attempted.
package struct SystemError: Error, Equatable, CustomStringConvertible {
    package let code: Int32
    /// Completes the phrase "cannot …", as in "open /etc/hosts".
    package let action: String

    package init(_ action: String, code: Int32 = errno) {
        self.code = code
        self.action = action
    }

    package var isMissingFile: Bool { code == ENOENT }
    package var isDiskFull: Bool { code == ENOSPC || code == EDQUOT }
    package var description: String { "cannot \(action): \(String(cString: strerror(code)))" }
}

/// Makes a system call, retries it on `EINTR`, and throws if it returns -1.
@discardableResult
package func systemCall<Value: FixedWidthInteger>(
    _ action: @autoclosure () -> String,
    _ call: () -> Value
) throws(SystemError) -> Value {
    while true {
        let result = call()
        if result != -1 { return result }
        let code = errno
        if code != EINTR { throw SystemError(action(), code: code) }
    }
}
