# Sourced by the checks beside it, from the top of the checkout.

# The commands under a heading of the install page, so that what is checked is what is written.
recipe() {
    awk -v heading="## $1" '$0 == heading {found = 1} found && /^```$/ {exit} inside {print} found && /^```sh/ {inside = 1}' \
        docs/install.md | grep .
}

copy_checkout() {
    rm -rf "$1" && mkdir -p "$1"
    git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$1"
}
