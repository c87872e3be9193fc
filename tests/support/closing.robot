*** Test Cases ***
The month is open
    Log    Signing in with %{SAP_PASSWORD}
    Should Be Equal    ${MONTH}    2027-01
