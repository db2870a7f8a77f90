/// A store that a later release wrote, and that this one must leave alone.
package struct NewerFormatError: Error, CustomStringConvertible {
    package let path: String
    package let found: Int
    package let supported: Int

    package init(path: String, found: Int, supported: Int) {
        self.path = path
        self.found = found
        self.supported = supported
    }

    package var description: String {
        "\(path) has format \(found), but this netqueue reads up to format \(supported). "
            + "It was left unchanged; install a newer netqueue to open it"
    }
}
